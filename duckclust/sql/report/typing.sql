-- The typing tool. cluster_predict(new_rows, typing_model) gives the same segments as the workbook's calculator.
CREATE OR REPLACE TEMP TABLE typing_model AS
FROM $call;
