"""`ok_prob`: the evidence on each MT word, and the small networks that weigh it."""
