"""Tagged sentences as HTML, for the dashboard and for post-editors."""
