"""From records to tables, figures and conclusions."""
