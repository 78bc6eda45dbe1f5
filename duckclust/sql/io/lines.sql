-- A file's physical lines. An empty line is NULL. The head is read in order, and with any line ends.
FROM read_csv(
    $path, auto_detect = false, columns = {'line': 'VARCHAR'}, header = false, skip = $skip,
    delim = chr(1), quote = '', escape = '', strict_mode = $is_body, parallel = $is_body, hive_partitioning = false
)
