"""From features to each finding's probability and map. It needs no decoder, and knows no text."""
