"""Tolerances and limits, shared by the host and by both devices."""

# A residual variance at or below this is rounding noise, so the test is undefined.
MIN_VARIANCE = 1e-10
# In a semidefinite matrix, ends with no variance left have a covariance below this.
LEAST_DEVIATION = 1.01 * MIN_VARIANCE**0.5
# Columns with 1 - |r| at or below this are duplicates.
DUPLICATE_GAP = 1e-8
# A variable of which the covariates leave no more than this share is their duplicate, and counts as constant.
EXPLAINED_VARIANCE = 2 * DUPLICATE_GAP
# Partial correlations this close are tied.
CORRELATION_TIE = 1e-12
# Collider margins this close are equal.
MARGIN_TIE = 1e-9
# A bound skips tests only when it clears the threshold by this much, which covers its own rounding.
BOUND_SLACK = 1e-8

# Evidence for an edge or a collider comes from subsets of up to 3 of each end's 20 strongest final neighbours.
EVIDENCE_SET_SIZE = 3
EVIDENCE_NEIGHBOURS = 20
# The rules that test all 2^degree subsets refuse a higher degree.
MAX_EXHAUSTIVE_DEGREE = 24
# After an early stop, a skeleton with more pairs of edges that share a node is left unoriented.
MAX_TRIPLES = 5_000_000

# Stands for "no test": above any real statistic, and finite so that margins can be subtracted.
NO_EVIDENCE = 1e30
# A correlation above NEARLY_ONE, as among a sum and its parts, counts as BELOW_ONE. So its statistic is finite, and
# rounding does not decide it.
NEARLY_ONE, BELOW_ONE = 1 - MIN_VARIANCE, 1 - 2.0**-53

# At level 2, so many of the candidates that alone come closest to separating an edge are tried first.
FAVOURITES = 3
# Variance floors (docs/algorithm.md). A round finds so many factors per member of a set, each in a few power steps, and
# each takes at most this share of a candidate's variance.
FACTORS_PER_MEMBER, POWER_STEPS, FACTOR_SHARE = 4, 3, 0.5
# Rounds end once every floor is this share of what the factors leave. Below the least, rounding could matter.
FACTOR_ROUNDS, GOOD_FLOOR, LEAST_FLOOR = 4, 0.2, 1e-4
# Level 2 keeps the loadings of so many factors. A candidate with a lower floor is always heavy, which limits rounding.
SHARED_FACTORS, USABLE_FLOOR = 2 * FACTORS_PER_MEMBER, 0.01
# An edge's common factor mixes so many leading factors. Its regression weighs the candidates as so many sets would,
# each by no more than the share. Leaving the far end out divides by no less than the last. Any values are valid.
COMMON_FACTORS, RIDGE_SETS, MOST_RIDGE_SHARE, LEAST_RESIDUAL = 16, 4, 0.3, 0.01
# A share f of the candidates, the best, is expected to hold f + SCORE_SKEW sqrt(f) of the scores. Any value is valid.
SCORE_SKEW = 0.11
# The bound takes no more than this multiple of the common factor out of the scores, so that its rounding stays small.
MAX_SHIFT = 1.2
# Variance ceilings are raised by this factor, which covers the rounding of a score whose two terms cancel.
CEILING_ROOM = 1.01
# Then, with the root of each term off by d, the true score is at most (1 + e) score + (1 + 2 / e) d^2 for this e.
SCORE_ROOM = (CEILING_ROOM - 1) / 2.5

# Rows of standardised data are padded with zeros to whole 64-byte vectors.
ROW_MULTIPLE = 8
# A table of correlations: the matrix, rows whose dot products d are its entries, or rows with entries 2 sin(pi d / 6).
MATRIX, DOT_ROWS, SINE_ROWS = range(3)
