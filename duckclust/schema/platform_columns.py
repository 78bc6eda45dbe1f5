"""Recognizes the columns that Qualtrics and SurveyMonkey add to the answers.

One name such as Status or Progress proves nothing, so several must occur together.
"""

import re

from duckclust.schema.fields import Field, Schema

# Names are compared in lower case, without spaces and punctuation.
_DISTINCTIVE_NAMES = {
    *("responseid", "durationinseconds", "recordeddate", "locationlatitude", "locationlongitude", "userlanguage"),
    *("distributionchannel", "externalreference", "externaldatareference", "responseset", "locationaccuracy"),
    *("recipientlastname", "recipientfirstname", "recipientemail", "collectorid"),
}
_GENERIC_NAMES = {
    *("startdate", "enddate", "status", "ipaddress", "progress", "finished", "respondentid", "emailaddress"),
    *("firstname", "lastname", "datecreated", "datemodified", "customdata", "customdata1"),
}
_MIN_NAME_COUNT = 3
_TIMING_PATTERN = re.compile(r"(?i).*(first.?click|last.?click|page.?submit|click.?count)")
# Fraud scores, display orders and browser details.
_QUALTRICS_PATTERN = re.compile(
    r"Q_(Recaptcha|RelevantID|BallotBox|TotalDuration|Duplicate|Straightlining|Unanswered).*|.*_DO(_.*)?"
    r"|.*_(Browser|Version|Operating.?System|Resolution)"
)


def find_platform_fields(schema: Schema) -> set[Field]:
    names = {field: re.sub(r"[\W_]", "", field.name.lower()) for field in schema}
    fields = {field for field, name in names.items() if name in _DISTINCTIVE_NAMES or name in _GENERIC_NAMES}
    known_names = {names[field] for field in fields}
    is_export = len(fields) >= _MIN_NAME_COUNT and bool(known_names & _DISTINCTIVE_NAMES)
    timings = {field for field, name in names.items() if name.endswith(("click", "submit", "count"))}
    timings = {field for field in timings if _TIMING_PATTERN.fullmatch(field.name)}
    if is_export or known_names >= {"respondentid", "collectorid"}:
        return fields | timings | {field for field in schema if _QUALTRICS_PATTERN.fullmatch(field.name)}
    has_timer = len(timings) > 1 and any(names[field].endswith("pagesubmit") for field in timings)
    return timings if has_timer else set()
