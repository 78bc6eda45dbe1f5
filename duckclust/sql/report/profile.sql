-- The profiles and their tests.
CREATE OR REPLACE TEMP TABLE profile AS
FROM $profile;
CREATE OR REPLACE TEMP TABLE crosstab AS
FROM $crosstab;
