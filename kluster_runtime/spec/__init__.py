"""The cluster spec and the site config: reading, checking, and filling in defaults."""
