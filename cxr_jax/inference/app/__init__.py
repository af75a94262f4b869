"""The local app's server. It needs the extra `serve`."""
