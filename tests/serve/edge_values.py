"""Edge values of every served type. As a script, freezes PostgreSQL's bytes for them in edge_values.json:

python tests/serve/edge_values.py postgresql://postgres@127.0.0.1:5432/postgres
"""

import json
import sys
from pathlib import Path

import psycopg

ANSWERS_PATH = Path(__file__).with_suffix(".json")
FLOATS = (
    "0|-0.0|1|-1.5|0.1|100|0.0001|0.00001|123456|1000000|-1234567|1e14|1e15|1.5e15|1e16|1e-37|NaN|Infinity|-Infinity"
)
DATES = "2000-01-01|1999-12-31|1969-12-31|1582-10-10|0999-02-28|0001-01-01|9999-12-31|10000-01-01"
DATES += "|0001-12-31 BC|0001-02-29 BC|0044-03-15 BC|4714-11-24 BC|infinity|-infinity"
TIMESTAMPS = DATES + "|1969-12-31 23:59:59.999999|2024-02-29 10:20:30.5|0044-03-15 12:00:00.25 BC|294246-12-31 23:59:59"
TEXTS = "|a|é☃|NULL|null|a b|a,b|{}|\"|'|\\|\\.|\\N|a\tb|a\r\nb|\b\f\v|;"
# DuckDB type: (PostgreSQL type, literals separated by |)
CASES = {
    "BOOLEAN": ("bool", "true|false"),
    "TINYINT": ("int2", "-128|0|127"),
    "UTINYINT": ("int2", "255"),
    "SMALLINT": ("int2", "-32768|-1|9|10|32767"),
    "USMALLINT": ("int4", "65535"),
    "INTEGER": ("int4", "-2147483648|0|2147483647"),
    "UINTEGER": ("int8", "4294967295"),
    "BIGINT": ("int8", f"{-(2**63)}|0|{10**18}|{2**63 - 1}"),
    "UBIGINT": ("numeric", f"0|10000|{2**64 - 1}"),
    "HUGEINT": ("numeric", f"{-(2**127)}|{2**127 - 1}"),
    "UHUGEINT": ("numeric", f"{2**128 - 1}"),
    "BIGNUM": ("numeric", f"{-(10**60) - 1}|{10**60}"),
    "DECIMAL(3, 3)": ("numeric(3, 3)", "0|0.5|-0.001"),
    "DECIMAL(38, 10)": ("numeric(38, 10)", f"0|-1.5|10000|0.0000000001|100000000.00001|{'9' * 28}.{'9' * 10}"),
    "FLOAT": ("float4", FLOATS + "|3.4028235e38|1e-45|16777216|1234567.75|1.17549435e-38"),
    "DOUBLE": ("float8", FLOATS + "|1.7976931348623157e308|5e-324|0.30000000000000004|1234567890123456.5|1e23"),
    "DATE": ("date", DATES + "|5874897-12-31"),
    "TIME": ("time", "00:00:00|01:02:03.5|23:59:59.999999|24:00:00"),
    "TIMESTAMP": ("timestamp", TIMESTAMPS),
    "TIMESTAMP_S": ("timestamp", DATES),
    "TIMESTAMP_MS": ("timestamp", DATES),
    "TIMESTAMP_NS": ("timestamp", "1700-01-01 00:00:00.000001|infinity|-infinity"),
    "TIMESTAMPTZ": ("timestamptz", TIMESTAMPS + "|2024-02-29 03:00:00+02"),
    "INTERVAL": (
        "interval",
        "0 days|1 month|-1 month|14 months 1 day|-14 months 3 days -1 second|-1 day 2 hours|1 microsecond"
        "|100 hours 0.5 seconds|2147483647 months -2147483648 days|2000000000 hours",
    ),
    "UUID": ("uuid", "00000000-0000-0000-0000-000000000007|ffffffff-0000-4000-8000-0123456789ab"),
    "VARCHAR": ("text", TEXTS),
    "JSON": ("json", '{"a":[1,null,"b c"]}|null|"a"'),
    "BLOB": ("bytea", r"|\x00|\xff|a"),
}
COPY_QUERY = 'SELECT t AS "a,b", length(t)::int4 - 1 AS n, 0.5::float8 AS x, ARRAY[t] AS l FROM ({}) AS texts(t)'
COPY_OPTIONS = [
    {"format": "binary"},
    {"format": "text"},
    {"format": "text", "header": True, "delimiter": "-", "null": "none"},
    {"format": "csv"},
    {"format": "csv", "header": True, "delimiter": ";", "null": "0", "quote": "'", "escape": "\\"},
]


def quote_literal(text):
    return "'" + text.replace("'", "''") + "'"


def build_queries(type_name, literals):
    """Return a query for each value, then for NULL and for arrays."""
    values = [f"CAST({quote_literal(literal)} AS {type_name})" for literal in literals]
    null, array_type = f"CAST(NULL AS {type_name})", f"{type_name}[]"
    arrays = [f"ARRAY[{values[0]}]", f"ARRAY[{', '.join([null, *values])}]", f"CAST(ARRAY[] AS {array_type})"]
    return [f"SELECT {value}" for value in [*values, null, *arrays, f"CAST(NULL AS {array_type})"]]


def build_copy_statements():
    """Each set of options on several columns, on one column and on no rows."""
    texts = "VALUES " + ", ".join(f"({text})" for text in [*map(quote_literal, TEXTS.split("|")), "NULL"])
    query = COPY_QUERY.format(texts)
    for options in COPY_OPTIONS:
        option_list = ", ".join(f"{name} {quote_literal(str(value).lower())}" for name, value in options.items())
        for source in (query, f"SELECT t FROM ({texts}) AS texts(t)", query + " LIMIT 0"):
            yield f"COPY ({source}) TO STDOUT ({option_list})"


def fetch_value(connection, sql, *parameter):
    """Return [type OID, text, binary in hex]. `parameter` is ([bytes], [OID], [format code])."""
    results = [connection.pgconn.exec_params(sql.encode(), *parameter or [None], result_format=code) for code in (0, 1)]
    for result in results:
        if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
    text, binary = (result.get_value(0, 0) for result in results)
    return [results[0].ftype(0), None if text is None else text.decode(), None if binary is None else binary.hex()]


def fetch_copy_messages(connection, statement):
    with connection.cursor().copy(statement) as copy:
        return [bytes(message).decode("latin-1") for message in copy]


if __name__ == "__main__":
    with psycopg.connect(sys.argv[1], autocommit=True, options="-c TimeZone=UTC") as postgres:
        answers = {
            name: [fetch_value(postgres, sql) for sql in build_queries(postgres_type, literals.split("|"))]
            for name, (postgres_type, literals) in CASES.items()
        }
        answers["COPY"] = [fetch_copy_messages(postgres, statement) for statement in build_copy_statements()]
    lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items()]
    ANSWERS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
