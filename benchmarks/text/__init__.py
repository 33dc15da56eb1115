"""The work around the device: what it costs, and how few cores keep a GPU busy."""
