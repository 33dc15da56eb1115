"""The recipe, the Arrow schemas and the manifest. Imports neither torch nor Ray."""
