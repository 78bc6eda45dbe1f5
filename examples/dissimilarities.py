"""A table of dissimilarities, through hclust, diana, pam and mds.

Here it is the edit distance between the words for "one two three" in eight languages.
"""

import duckclust

con = duckclust.connect()
con.sql("""
    CREATE TABLE words AS FROM (VALUES
        ('English', 'one two three'), ('German', 'eins zwei drei'), ('Dutch', 'een twee drie'),
        ('Swedish', 'en tva tre'), ('Danish', 'en to tre'), ('French', 'un deux trois'),
        ('Spanish', 'uno dos tres'), ('Italian', 'uno due tre')
    ) t(language, text);
    CREATE TABLE distances AS
    PIVOT (SELECT a.language, b.language AS other, levenshtein(a.text, b.text) AS d FROM words a, words b)
    ON other USING any_value(d);
""")
con.sql("FROM distances ORDER BY language").show()

arguments = "metric := 'precomputed', id := 'language'"
con.sql(f"""
    SELECT language, h.cluster AS hclust, d.cluster AS diana, p.cluster AS pam, cluster_medoid,
           round(mds1, 1) AS mds1, round(mds2, 1) AS mds2
    FROM hclust(distances, 3, linkage := 'average', {arguments}) h
    JOIN diana(distances, 3, {arguments}) d USING (language)
    JOIN pam(distances, 3, {arguments}) p USING (language)
    JOIN mds(distances, {arguments}) USING (language)
    ORDER BY hclust, language
""").show()
