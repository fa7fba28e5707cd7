"""Alerts for people: the terminal, Markdown, GitHub and the site."""
