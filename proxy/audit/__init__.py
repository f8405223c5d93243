"""Log records and their redaction."""
