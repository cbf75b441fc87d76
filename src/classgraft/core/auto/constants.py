"""The method's named constants. Lengths are in known rows, and offsets and margins in tops."""

# ---- Chosen: bounds on the work, and guards.
WHOLE_HEAD = 1024  # The most known classes that a new one is mapped from.
NEAREST = 256  # The known classes that are examined closely, or that a larger head is mapped from.
MOST_INPUTS = 8192  # The most inputs that are read.
MOST_SOLVED = 512  # The most of them in one system of equations.
FOLDS = 4  # The parts that inputs are held out in.
DEAD_GAP = 15  # No logit in use lies this far below the rest.
OUTLYING = 4  # An input this many times as long as the median one is a mistake.
INITIAL_LENGTH = 0.67  # Of a random initial row in PyTorch or transformers, to a factor of two.
LARGE_HEAD = 300  # From this many classes on, a head behaves more and more like ImageNet's.
NARROW = 8  # A knowledge vector with fewer entries is not scaled to unit length.
SHORTEST = 0.15  # A shorter row says next to nothing, and is not blown up to full length.
TOWER_AGREEMENT = 0.1  # The cosine between known rows and knowledge that shows a shared space.
RECOGNISED = 0.85  # The share of names that a head gets right if they are inputs, unlike CLIP's.
DESCRIPTION_WEIGHT = 0.4  # Where the name has 1.
LEAST_CLOSENESS = 0.31  # A class with no such cosine to a known one is unrelated.
RIVALRY = 6  # How sharply the nearest added row counts against a class's reliability.
LEAST_BREADTH = 0.1  # Features count as no more collapsed than this.
MOST_TRUSTED = 16  # More examples do not loosen the ridge. This many give half TAUGHT_OFFSET.

# ---- Fitted, by `python -m benchmarks.constants DATA`.
KNOWLEDGE_RIDGE = 0.1
TOWER_SHARE = 0.87  # The weight of a text tower's vector in a row,
FITTED_TOWER_SHARE = 0.902  # and the same after `fit`.
USUAL_TOP = 1.24  # Cross-entropy leaves a top of this many logits, times 1 + ln(classes).
NEW_LEAD = 0.801  # The lead of an input whose class is not known.

SPAN_WEIGHT = 2.85  # How much more the span of the known rows counts than other directions.
LEAST_SPREAD = 0.3  # Directions in which the known rows vary less lie outside their span.
NOISE_RIDGE = 0.57  # How many inputs the prior on the covariance is worth,
FITTED_NOISE_RIDGE = 11.5  # and the same after `fit`,
COLLAPSE_POWER = 3.5  # and how fast that falls as features collapse.
OUTSIDE_KEPT = 3.17  # Beside fewer known classes, all that lies outside their span counts.

FREE_LENGTH = 0.901  # A row's length where the scale is unknown,
DRIFT = 0.18  # how much an adaptive optimiser shortens it,
RARITY = 0.0967  # and how it grows with the log of the known classes per added one.
LENGTH = 0.673  # Its length where the scale is known,
LARGE_STRETCH = 0.44  # and the log of how much longer it is on a large head.
KEENNESS = 1.22  # The most that a row of examples may score on them.
OFFSET = 0.321  # Its offset on a trained head,
FITTED_OFFSET = 0.22  # or after `fit`,
TAUGHT_OFFSET = 0.26  # what examples add on a fine-tuned head,
GUESS_OFFSET = 0.0895  # what guesses from a pool take away,
CROWDING = 0.163  # and what the cosine to the nearest known row takes, or twice that.

STAND_IN_LEAD = 0.62
LIKENESS = 0.35  # How far a stand-in leans toward the classes that score high on its row.
HINT_WORTH = 0.22  # What an added class's sentences, or its stand-in, are worth in examples.
SHARPNESS = 3.26  # The loss sees a top as this many logits, times 1 + ln(classes).
RIDGE = 0.242
MARGIN = 0.0945  # By how much a class should win its one example,
COLLAPSED_MARGIN = 0.66  # and the same on collapsed features.
SUPPLIED_MARGIN = 0.22  # By how much a known class should keep its sentences and drawings.

PRESENCE = 0.06  # How sure it must be that a pool holds one of many added classes.
POOL_WORTH = 40.0  # The most examples that a class's inputs in a pool are worth.
