bool_and($value = round($value)) AND count(DISTINCT $value) <= least($max_codes, count($value) / $min_rows)
