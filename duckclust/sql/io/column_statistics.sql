SELECT [sum(COLUMNS(*)), avg(COLUMNS(*)), median(COLUMNS(*)), stddev_samp(COLUMNS(*)), count(COLUMNS(*)),
        min(COLUMNS(*)), max(COLUMNS(*))]
FROM (SELECT $numbers FROM ($cells) WHERE $condition)
