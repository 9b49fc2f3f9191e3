"""Every tuned number of the window detector, the event clock and pairing, with its unit and its reason."""

from dataclasses import dataclass

_MINUTE_US = 60_000_000


@dataclass(frozen=True)
class Tuning:
    # Event time

    clock_step_us: int = 5 * _MINUTE_US
    """The furthest that one flow moves the clock on its own. It is under a run's pause, so no one flow ends a run."""
    clock_voters: int = 8
    """Flows that vote on a longer step. Up to four wrongly dated flows in a row are outvoted."""
    clock_lateness_us: int = 30 * _MINUTE_US
    """How long after its end a flow may come. Most timeouts stay under this, and summer time's hour is over it."""
    clock_setback_flows: int = 16
    """Later flows than that, in a row and in order, which prove that the sensor's clock was set back."""

    # Pairing one-way records

    pairing_period_us: int = _MINUTE_US // 2
    """A record waits one to two of these, or three across NAT. Routers expire both directions within about 15 s."""
    pairing_period_records: int = 50_000
    """A period also ends after this many, so at most three times as many wait: 85 MB."""

    # Windows

    idle_us: int = 60 * _MINUTE_US
    """A key's silence that ends its session. A shorter one would cut ordinary quiet hosts into many short windows."""
    most_held_flows: int = 100_000
    """In one sensor's open windows: about 3,000 busy hosts, and 50 MB."""
    evict_every_flows: int = 8192
    """Eviction sorts all sessions, so it is done in bulk."""

    # Blocks: a sensor learns between them

    shortest_block: int = 8
    """Windows. A new sensor is then learned within a few hundred flows."""
    block_growth: float = 0.25
    """A block is this share of the windows so far, so that each changes the memory by a like amount."""
    longest_block: int = 2048
    """Windows. Learning has a fixed cost of about as much as scoring this many."""
    longest_busy_block: int = 16_384
    """Windows, on a sensor that fills them within `busy_block_us`."""
    busy_block_us: int = 10 * _MINUTE_US
    """Traffic changes over hours, so learning more often than this gains nothing."""
    sampled_per_block: int = 32
    """Windows. The memory then spans at least eight blocks."""
    drift_event_every: int = 128
    """Windows between drift events that report no new state."""

    # Coverage: the features that a sensor measures

    coverage_change: float = 0.25
    """The share of features gained or lost that means another extractor. Optional fields come and go by less."""
    steady_windows: int = 64
    """Between such changes, so that two extractors on one topic cannot keep a sensor from ever learning."""
    low_coverage: float = 0.9
    """With less of the trained features, the trained baseline and threshold say little about this sensor."""
    fewest_novelty_features: int = 12
    """With low coverage and fewer features, benign changes look as novel as attacks."""

    # Learning without labels

    memory_windows: int = 256
    """Presumed-benign windows kept: three for each feature of a covariance, and 3 MB."""
    learning_windows: int = 32
    """Until the memory holds this many, there is no baseline, and any varied window is taken for benign."""
    fewest_kinds: int = 8
    """A window with fewer kinds of flow looks like a flood. With low coverage, half as many will do."""
    alike_distance: float = 0.05
    """Mean squared difference of scaled features within which two flows are of one kind."""
    admitted_score: float = 1.1
    """The highest score that enters the memory. A little over 1 lets the threshold follow a slow change."""
    trusted_false_alarms: float = 0.1
    """On an unfamiliar network, a classifier that flags less of the first windows is believed when it flags more."""
    flood_share: float = 0.5
    """If more of a block is over that score, none of it is learned: the rest is probably the attack's edge."""
    furthest_move: float = 0.4
    """Of the baseline from its anchor, as a share of the novelty threshold. It bounds what a slow ramp can teach."""
    furthest_novelty_rise: float = 0.5
    """Of the novelty threshold over its anchor's, in log distance: a factor of 1.65."""
    furthest_odds_rise: float = 1.0
    """Of the classifier's threshold over its anchor's, in log-odds."""

    # Following a change in mid-stream

    usual_service_share: float = 0.02
    """Of the flows, for a port to be a service of its own. That gives its quantiles about 50 flows to rest on."""
    usual_mix_quantile: float = 0.95
    """Of a service's share of benign windows. Above it, a window's mix is unusual, and proves nothing."""
    learned_mix_quantile: float = 0.8
    """The same, for the first windows to be learned after a change. At 0.95 a flood of two flows in three got in."""
    usual_mix_margin: float = 0.15
    """Added to that share: five flows of a window. With three, F1 after a lost direction was 0.01 lower."""
    usual_dns_shares: tuple[float, float] = (0.85, 0.75)
    """The least that DNS may take of one window, and of several. In CIC-IDS-2017 it swings from a tenth of the flows to
    over half with the hour, so a sensor that was learned in a quiet one would find no later mix usual."""
    quantile_margin: float = 0.1
    """In signed logarithms, so about a tenth. Many features take only a few values, and must not move by rounding."""
    evidence_every: int = 4
    """Windows. Those closer together share most of their flows."""
    evidence_windows: int = 8
    """Tested at once: about 140 flows, which is enough for three services."""
    calm_windows: int = 32
    """Of those spaced windows, so about 500 flows."""
    calm_share: float = 0.7
    """Of them with the usual mix, for any to be evidence. At true changes it was 0.78 or more. In floods, whose thinner
    windows pass for usual and were taken for a change, it was under 0.4."""
    flagged_per_test: int = 2
    """Flagged windows of evidence that call for a test. Without any, there is one for each quarter of a block."""
    fewest_service_flows: int = 6
    """For a service to count in a test."""
    moved_features: int = 6
    """Their evidence is averaged. A burst can move one or two, such as the window sizes of one server."""
    change_evidence: float = 1.05
    """Nats a flow. On the CIC-IDS-2017 sample, 3 in 1,000 tests of benign flows reach it, and 9 in 10 after a lost
    direction. Asking only whether flows had left their range caught 2 in 10 of those."""
    moved_evidence: float = 0.7
    """For a feature to be named as moved. Six flows in ten, beyond where one in twenty was, give about that."""
    moved_services_share: float = 0.5
    """Of the services in which one feature must move the same way. A change to TCP alone spares DNS and NTP."""
    fewest_moved_services: int = 2
    """One service alone may be under attack."""
    returned_evidence: float = 0.25
    """Under it, a change has gone again. It is far below the evidence that shows one, so that nothing flaps."""
    fewest_warm_up_windows: int = 64
    """Windows, before their quantiles are trusted."""
    windows_to_notice: int = 64
    """A run up to this long, when a change is noticed, is put down to it. That is twice the evidence for a test."""
    probation_score: float = 2.0
    """On probation, a window with the usual mix is tolerated and learned up to this score."""
    new_covariance_share: float = 0.5
    """In a local anchor. The rest is the trained covariance, which knows hours that the new windows have not seen."""
    new_novelty_rise: float = 0.1
    """Of that anchor's threshold, in log distance, since it has seen less than the trained one."""

    # A lasting crowd of copies

    crowd_windows: int = 32
    """Disjoint windows that a crowd must last: a thousand flows. Benign bursts last a few hundred."""
    crowd_test_every: int = 64
    """Windows: a quarter of that stretch."""
    crowd_lasting_quantile: float = 0.33
    """The service must be crowded in all but this share of those windows."""
    crowd_excess: float = 0.15
    """Of all flows, beyond the service's usual share. Windows with half as much are then flagged."""
    crowd_kind_share: float = 0.02
    """Of all recent flows, that a flow must resemble to count as a copy."""
    crowd_growth: float = 4.0
    """Times as common as in the warm-up windows. A shift in the mix of services seldom more than doubles a kind."""
    crowd_unusualness: float = 0.5
    """The typical score of those windows against the anchor. An hour of mostly DNS, all copies, stays under."""
    crowd_unseen_share: float = 0.25
    """If more of those windows were flagged anyway, the attack needs no help."""

    # Novelty and thresholds

    novelty_clip: float = 3.0
    """Deviations. Scaled features are clipped here, so that one freak flow cannot move a window far."""
    novelty_ridge: float = 1e-3
    """Added to each variance, so that one flow with a rare flag does not make its window novel."""
    independent_flows: int = 8
    """Flows come in bursts, so a window varies as much as this many independent ones would."""
    novelty_margin: float = 1.15
    """Widens the threshold: two close scores also flag, and a memory lacks the benign windows that were flagged."""
    narrowest_odds: float = 1.3
    """The least log-odds from a high benign window to the threshold, since a short memory understates the tail."""
    narrowest_scale: float = 0.25
    """The least distance from a typical score to its threshold, so that relative scores stay finite."""

    # A network that judges flows in the light of their window

    hostile_share: float = 0.4
    """The share of intruders that flags a window. It is under half, since a third of a flood can be harmless stubs."""
    sure_odds: float = 4.6
    """99 to 1. One flow that is this surely a known attack flags its window."""
    known_attack_share: float = 0.25
    """Of a window's flows that come near that, for it never to be learned. A change of meter can make a stray one."""
    narrowest_share_odds: float = 0.6
    """As `narrowest_odds`. With that one, the threshold rose past floods of two flows in three."""
    backstop_novelty: float = 1.45
    """Times as far out, the novelty threshold beside this network. At 1, false alarms after a change doubled."""
    trickle_quarter_windows: int = 64
    """So a trickle lasts a thousand flows. The longest benign burst in the CIC-IDS-2017 sample lasts 600."""
    trickle_share: float = 0.05
    """Of the flows that are flagged. That is ten times the default budget."""
    fewest_trickle_flows: int = 3
    """Flagged in one window, for an alert to name their hosts. One or two may be stray benign ones."""
    copy_size_gap: float = 0.1
    """In the logarithm of the bytes sent, so a tenth. A program's requests differ by a name or a number at most."""
    trained_kinds_share: float = 0.4
    """In a local anchor's shares of kinds and ports. A warm-up is an hour or so, and has not seen all that is usual."""
    own_statistics_windows: int = 64
    """A memory of this many moves the statistics half of the way from their anchor."""
    own_furthest_shift: float = 0.5
    """Deviations. A kind of flow that the anchor never saw can then come to count as 2% of the flows, and no more."""

    # The `anchored` policy

    anchored_fewest_windows: int = 4
    """Fewer give no usable variance. This many are trusted by half."""
    anchored_ignored_shift: float = 0.5
    """Deviations of benign training windows. One hour differs from the next by about this much."""
    anchored_furthest_shift: float = 10.0
    """Deviations. The scaler clips at the same distance."""
    anchored_ignored_ratio: float = 1.5
    """Of the deviations. A memory of 256 overlapping windows is off by about this much on its own."""
    anchored_widest_ratio: float = 2.0
    """A wider one would shrink attacks along with the benign traffic."""

    # Learning from labels

    feedback_every_windows: int = 32
    """New labels are acted on at most this often, since each time costs a pass of the network."""
    accepted_windows: int = 96
    """Flagged windows that were labelled benign, and whose like is now tolerated."""
    accepted_odds_margin: float = 2.0
    """Log-odds by which a window may be more suspect than the accepted one that it resembles."""
    accepted_mixture: float = 1.25
    """How far past an accepted window, seen from the baseline, a window may lie and still resemble it."""
    tolerated_score: float = 0.7
    """What a tolerated window's scores are capped at: just under 1 / sqrt(2), so that the two together do not flag."""
    fewest_labelled: int = 16
    """Windows of a class, before labels move a threshold or judge the ranking."""
    fewest_mistakes: int = 4
    """Labelled mistakes before a threshold moves, so that one wrong label cannot move it."""
    inverted_auc: float = 0.4
    """Under this, the classifier is said to rank backwards. Chance gives 0.5, give or take 0.1 on 16 windows."""

    # Runs of flagged windows

    run_pause_us: int = 15 * _MINUTE_US
    """A key's silence that ends its run."""
    run_pause_gaps: float = 8.0
    """On a slow key, the silence must also be this many of its median gaps. Random gaps exceed that 1 time in 256."""
    run_growth: int = 4
    """A run alerts at its 1st, 4th, 16th... window, so a flood of a million flows gives ten alerts."""
    confident_score: float = 2.0
    """Twice as far from a typical window as the threshold is. Two benign desktops' runs peaked at 1.5."""
    overwhelming_score: float = 4.0
    """One window this high is confident by itself, since a quiet host's few flows make no more."""
    lasting_windows: int = 32
    """Four whole windows of flows, and twice those desktops' longest run."""
    lasting_us: int = _MINUTE_US // 2
    """A browser opens a heavy page's hundreds of connections in less."""
    massive_windows: int = 256
    """A thousand flows. No page takes as many, so these need not last in time, and if confident they are severe."""
    most_short_runs: int = 64
    """That keys with under a window of flows may open in an hour. The rest share one run, as a spoofed flood must."""
    novelty_reach_s: int = 6 * 3600
    """Beside the behaviour analysers, a baseline's findings on one host gather into a few incidents a day."""
    most_open_runs: int = 4096
    """For each sensor. It bounds the snapshot."""


TUNING = Tuning()
