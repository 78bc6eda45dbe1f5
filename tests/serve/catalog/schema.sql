-- Runs in both DuckDB and PostgreSQL, whose search path is `main`.
CREATE SCHEMA sales;
CREATE TABLE survey (
    id INTEGER PRIMARY KEY, age SMALLINT NOT NULL, visits BIGINT, score REAL, weight DOUBLE PRECISION,
    spend NUMERIC(9, 2), region TEXT, "Is Member" BOOLEAN, "order" DATE, called TIME, started TIMESTAMP,
    ended TIMESTAMPTZ, duration INTERVAL, token UUID, photo BYTEA, answers JSON, tags TEXT[], ranks INTEGER[]
);
CREATE TABLE sales."Order Lines" (line INTEGER NOT NULL, price NUMERIC(5, 1));
CREATE TABLE pg_rating (film TEXT, pg_type TEXT);
CREATE VIEW adults AS SELECT id, region FROM survey WHERE age >= 18;
COMMENT ON TABLE survey IS 'One row per respondent';
COMMENT ON COLUMN survey.spend IS 'in euros';
INSERT INTO pg_rating VALUES ('Up', 'PG'), ('Upstream', 'PG-13');
