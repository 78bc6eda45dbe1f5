CASE
    WHEN strlen($text) <= $max_length THEN $text
    WHEN length(regexp_replace($text, '[\x{10000}-\x{10ffff}]', '..', 'g')) <= $max_length THEN $text
    WHEN $text IS NOT NULL THEN error($message)
END
