"""A victim: its one type, how it is asked, and what its answers say."""
