"""The HTML report: `analysis` runs the SQL, and `page` renders the results."""
