"""From a problem and a config to launches, as data. Nothing here touches a GPU."""
