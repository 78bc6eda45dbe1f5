SELECT absent(1)
SELECT * FROM absent(1)
SELECT pg_catalog.absent(1)
SELECT abs(region) FROM survey
SELECT age + region FROM survey
SELECT quote_ident('a', 'b')
SELECT absent
SELECT absent FROM survey
SELECT survey.absent FROM survey
SELECT absent FROM pg_class
SELECT * FROM survey JOIN adults USING (absent)
SELECT absent.id FROM survey
SELECT * FROM absent
SELECT * FROM absent.survey
SELECT * FROM "a Function with name b"
SELECT 'absent'::regclass
SELECT 'absent'::regtype
SELECT 'absent'::regnamespace
SELECT 1::absent
SELECT current_setting('absent')
SELECT current_setting('absent.name')
SELECT id FROM survey, adults
SELECT * FROM survey, survey
SELECT region, count(*) FROM survey
SELECT 1 FROM survey WHERE count(*) > 1
SELECT sum(sum(age)) FROM survey
SELECT 1 FROM survey WHERE rank() OVER () > 1
SELECT id FROM survey ORDER BY 3
SELECT 1 UNION SELECT 1, 2
SELECT (SELECT 1, 2)
SELECT (SELECT film FROM pg_rating)
SELECT coalesce(age, region) FROM survey
SELECT 'x'::INTEGER
SELECT 'x'::DATE
SELECT '2020-13-45'::DATE
SELECT 99999::SMALLINT
SELECT 2147483647 + 1
SELECT DATE '2020-01-01'::INTEGER
SELECT 1 % 0
SELECT FROM WHERE
