"""Results for people: terminal tables, HTML, and formats for other tools."""
