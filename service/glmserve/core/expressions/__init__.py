"""A closed grammar of arithmetic, comparisons and listed functions. No request text is ever run as code."""
