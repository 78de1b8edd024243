"""Any program as an evaluation: commands, tables, templates, and reading metrics from output."""
