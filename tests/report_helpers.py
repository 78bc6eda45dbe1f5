"""Runs a report's analysis, and reads its page."""

import html
import re

import duckclust
from duckclust.functions import kmeans
from duckclust.report.analysis import analyze_groups
from duckclust.report.request import ModelSource, ReportRequest

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
STEM = "How much do you agree with each statement about your last shopping trip?"
SEGMENT_NAMES = ["Loyal", "<b>Curious</b> & 'new'", "=1+1"]


def make_request(source, k=None, method=kmeans.METHOD, model=None, cluster=None, **arguments):
    model_source = model and ModelSource("model", model)
    return ReportRequest(source, k, method, 2, arguments, source.startswith("read_survey("), model_source, cluster)


def analyze(db, source, **options):
    """Return the result of each group."""
    return list(analyze_groups(db.con, make_request(source, **options)))


def list_names(columns):
    return [column.name for column in columns]


def list_sizes(analysis):
    return [row["n"] for row in analysis.summary]


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def extract_sizes(page):
    sizes = re.findall(r'</span></td><td class="number">([\d,]+)</td><td class="number">[\d.]+%', page)
    return [int(size.replace(",", "")) for size in sizes]


def rerun_sql(page, query, *database):
    """Run each script of the page in a new connection, and return the rows of `query` after each."""
    rows = []
    for script in re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL):
        with duckclust.connect(*database) as con:
            con.execute(html.unescape(script)).fetchall()
            rows += con.execute(query).fetchall()
    return rows


def rerun_sizes(page, *database):
    query = "SELECT count(*) FROM segments WHERE cluster IS NOT NULL GROUP BY cluster ORDER BY cluster"
    return [size for (size,) in rerun_sql(page, query, *database)]
