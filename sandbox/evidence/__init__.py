"""Event and result types, and their stored form."""
