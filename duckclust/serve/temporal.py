"""PostgreSQL's text and binary formats of dates, times and intervals, over ranges that `datetime` lacks."""

import datetime
from typing import NamedTuple

MICROSECONDS_PER_DAY = 86_400_000_000
_DAYS_PER_400_YEARS = 146_097
# Days from 1970-01-01, DuckDB's epoch, in the proleptic Gregorian calendar.
_YEAR_1, _YEAR_10000, _POSTGRES_EPOCH = -719_162, 2_932_897, 10_957
_POSTGRES_MIN, _POSTGRES_END = -2_440_588, 2_145_042_906  # 4714-11-24 BC and 5874898-01-01


class TemporalFormat(NamedTuple):
    """A date or timestamp type. Values count days or microseconds from DuckDB's epoch."""

    units_per_day: int
    infinity: int  # DuckDB negates it for -infinity, and PostgreSQL takes its complement.
    zone: str = ""

    @property
    def postgres_epoch(self) -> int:
        return _POSTGRES_EPOCH * self.units_per_day

    def has_four_digit_year(self, value: int) -> bool:
        return _YEAR_1 <= value // self.units_per_day < _YEAR_10000

    def is_in_postgres_range(self, value: int) -> bool:
        return abs(value) == self.infinity or _POSTGRES_MIN <= value // self.units_per_day < _POSTGRES_END

    def to_binary(self, value: int) -> int:
        return {self.infinity: self.infinity, -self.infinity: ~self.infinity}.get(value, value - self.postgres_epoch)

    def format_binary(self, value: int) -> str:
        infinities = {self.infinity: "infinity", ~self.infinity: "-infinity"}
        if value in infinities:
            return infinities[value]
        days, microseconds = divmod(value + self.postgres_epoch, self.units_per_day)
        cycle_count, day_index = divmod(days - _YEAR_1, _DAYS_PER_400_YEARS)
        date = datetime.date.fromordinal(day_index + 1)
        year = date.year + 400 * cycle_count  # 0 is 1 BC
        time = f" {format_time(microseconds)}{self.zone}" if self.units_per_day > 1 else ""
        return f"{year if year > 0 else 1 - year:04}-{date:%m-%d}{time}{'' if year > 0 else ' BC'}"


FORMATS = {
    "date": TemporalFormat(1, (1 << 31) - 1),
    "timestamp": TemporalFormat(MICROSECONDS_PER_DAY, (1 << 63) - 1),
    "timestamptz": TemporalFormat(MICROSECONDS_PER_DAY, (1 << 63) - 1, "+00"),
}


def format_time(microseconds: int) -> str:
    seconds, fraction = divmod(microseconds, 1_000_000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}".rstrip("0").rstrip(".")


def format_interval(microseconds: int, days: int, months: int) -> str:
    """In IntervalStyle `postgres`, a positive field that follows a negative one has a plus sign."""
    years = int(months / 12)
    words, sign = [], ""
    for count, unit in ((years, "year"), (months - 12 * years, "mon"), (days, "day")):
        if count:
            words.append(f"{sign if count > 0 else ''}{count} {unit}{'' if count == 1 else 's'}")
            sign = "+" if count < 0 else ""
    if microseconds or not words:
        words.append(("-" if microseconds < 0 else sign) + format_time(abs(microseconds)))
    return " ".join(words)


def convert_literal(text: str) -> str:
    """Rewrite a date or timestamp for DuckDB, which ignores a trailing BC and needs a time before a UTC offset."""
    words = text.strip().removeprefix("+").split()
    date_words = [word for word in words if word.upper() not in ("BC", "AD")]
    if not date_words or not date_words[0][0].isdigit():
        return " ".join(words)
    date, *time_words = date_words[0].replace("T", " ", 1).split() + date_words[1:]
    if time_words and time_words[0][0] in "+-":  # pgJDBC sends a date as 2024-01-01 +02.
        time_words.insert(0, "00:00:00")
    era = ["(BC)"] if "BC" in map(str.upper, words) else []
    return " ".join([date, *era, *time_words]).replace(" +", "+").replace(" -", "-")
