"""The design matrix, kept in its structure and handled in blocks of rows.

Three sets of coordinates are in use:

- *stored* columns are what a block holds: dense columns, and bands for factors and splines;
- *conditioned* functions, the stored columns times `Layout.selection`, are what the solver sees;
- *reported* functions are the user's. Their coefficients are `Terms.reporting` times the conditioned coefficients.
"""
