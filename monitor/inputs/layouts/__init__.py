"""From labelled columns to readings: wide tables, long tables and aircraft tracks."""
