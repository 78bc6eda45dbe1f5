CASE
    WHEN $text IS NULL OR NOT list_contains([$code_points], unicode($text)) THEN $text
    WHEN regexp_full_match($text, $number_pattern) OR NOT regexp_matches($text, $formula_pattern) THEN $text
    ELSE $count_function('''' || $text)
END
