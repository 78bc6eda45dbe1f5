-- One group's rows.
CREATE OR REPLACE TEMP VIEW group_rows AS
SELECT $select FROM $rows WHERE $condition;
