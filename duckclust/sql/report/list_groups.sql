SELECT $texts FROM (SELECT DISTINCT $by FROM report_rows) ORDER BY $by LIMIT $limit
