FROM read_csv(
    $path, auto_detect = false, columns = {$columns}, header = false, skip = $skip, parallel = $is_parallel,
    delim = $delimiter, quote = '"', escape = $escape, comment = '', hive_partitioning = false
)
