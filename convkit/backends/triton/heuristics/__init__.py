"""Which config a call gets, and which ones tuning tries. Pure functions of the problem and the GPU."""
