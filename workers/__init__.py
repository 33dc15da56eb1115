"""The stages of a build as plain classes. Nothing here needs Ray."""
