"""From records to tables, figures and conclusions.

`collect` turns a plan's records into rows. `verdict` ranks the rows. `tables` writes the CSV files, `ranking` the
terminal's text, `figures` the figures, and `page` report.html.
"""
