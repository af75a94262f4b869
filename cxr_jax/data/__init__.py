"""Where studies come from: tables, X-ray files, datasets and their splits."""
