"""What a report asserts: finding names, the rule-based labeler, MeSH terms."""
