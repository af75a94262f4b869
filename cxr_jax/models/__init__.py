"""The networks that read an encoder's features: the classifier and the decoders."""
