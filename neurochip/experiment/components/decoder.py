"""The state of a decoder during a run: calibration data, fitted estimator and online training."""

import warnings
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from neurochip.common.errors import InputError, SettingError
from neurochip.common.seeded_globals import SeededGlobals
from neurochip.common.snapshot import Snapshot, extract_snapshot, merge_snapshots
from neurochip.common.user_function import wrap_user_errors
from neurochip.decoders import from_arrays, make_decoder, to_arrays
from neurochip.decoders.catalog import create_named_decoder
from neurochip.schema import decoder_plan
from neurochip.schema.cursor_settings import DecodingSettings, TargetSelection
from neurochip.schema.protocol import Protocol

DECODER_KEY = "cursor.decoder"
MIN_BATCH_ROWS = 200  # the smallest batch on which a regressor adapts; our assumption
# Snapshot keys of the columns of `_call_history` and of `_training_batch`.
_HISTORY_KEYS, _BATCH_KEYS = ("given", "taught", "rested"), ("lesson_histories", "lesson_wanted")
_MAX_SYNTHETIC_ROWS = 5000
_VALIDATED_OPTIONS: set[tuple[Any, ...]] = set()  # a cache, since every edit is validated


class RunningDecoder:
    """A decoder and its calibration data. `fitted` is None until the first row is decoded.

    A user's estimator cannot be stored without pickle. Its snapshot therefore holds the arguments
    of every `decode_counts` call since the fit, and `restore` refits it and repeats those calls.
    """

    def __init__(self, settings: DecodingSettings) -> None:
        # User code is loaded only here: an edit or a checkpoint cannot name any other.
        self._user_estimators = {}
        if settings.is_user_defined:
            reference = settings.decoder
            self._user_estimators[reference] = create_named_decoder(reference, DECODER_KEY)
        self._check_estimator_type(settings)
        self.settings = settings
        self.fitted: Any = None
        self.reset_calibration()

    def check_protocol(self, protocol: Protocol) -> None:
        """Raise `SettingError` if the decoder of `protocol`, initial or edited, is unusable."""
        settings = cast(DecodingSettings, protocol.cursor)
        if settings.is_user_defined and settings.decoder not in self._user_estimators:
            hint = "an edit cannot load new code; name it in the protocol and start a new run"
            raise SettingError(DECODER_KEY, settings.decoder, hint)
        self._check_estimator_type(settings)
        if settings.options:
            self._check_options(protocol, settings)

    def create_estimator(self, settings: DecodingSettings | None = None) -> Any:
        """Return an unfitted estimator for `settings`, by default the current settings."""
        settings = settings or self.settings
        estimator = self._user_estimators.get(settings.decoder, settings.decoder)
        try:
            return make_decoder(estimator, **settings.options)
        except SettingError as error:
            raise SettingError(f"cursor.options.{error.field}", error.value, error.hint) from None

    def update_settings(self, settings: DecodingSettings) -> None:
        """Apply edited settings. A change of `decoder` or `options` discards the fit."""
        if (settings.decoder, settings.options) != (self.settings.decoder, self.settings.options):
            self.fitted = None
        self.settings = settings

    def reset_calibration(self) -> None:
        """Discard the fit and the calibration data."""
        self.fitted = None
        self.counts: list[NDArray[Any]] = []
        self.targets: list[Any] = []
        self._call_history: list[tuple[Any, ...]] = []  # (counts, target or NaN, is_resting)
        self._training_batch: list[tuple[Any, ...]] = []  # (history, target)

    def add_calibration_row(self, counts: NDArray[Any], target: Any) -> None:
        self.counts.append(counts)
        self.targets.append(target)

    def decode_counts(
        self, counts: NDArray[Any], target: Any = None, is_resting: bool = False
    ) -> Any:
        """Return the output for the next row of `counts`, and train on `target` unless it is None.

        A regressor's weights change only while `is_resting`, between trials. Within a trial they
        would leak the current target to the cursor, which would reach it regardless of `counts`.
        """
        if self.fitted is None:
            self._fit_estimator()
        if not self.settings.is_user_defined:
            return self._step_estimator(counts, target, is_resting)
        stored_target = np.nan * np.array(self.targets[0]) if target is None else target
        self._call_history.append((counts, stored_target, is_resting))
        with wrap_user_errors(DECODER_KEY, self.settings.decoder), self._random.activate_state():
            output = self._step_estimator(counts, target, is_resting)
        if not np.isfinite(output).all():
            raise SettingError(DECODER_KEY, self.settings.decoder, f"its output was {output}")
        return output

    def snapshot(self) -> Snapshot:
        state = {"counts": np.array(self.counts), "wanted": np.array(self.targets)}
        if self.fitted is None:
            return state
        if self.settings.is_user_defined:
            return state | _stack_columns(_HISTORY_KEYS, self._call_history)
        state |= _stack_columns(_BATCH_KEYS, self._training_batch)
        return state | merge_snapshots({"fitted": to_arrays(self.fitted)})

    def restore(self, snapshot: Snapshot, settings: DecodingSettings) -> None:
        self.reset_calibration()
        self.settings = settings
        self.counts, self.targets = list(snapshot["counts"]), list(snapshot["wanted"])
        if arrays := extract_snapshot(snapshot, "fitted"):
            self.fitted = from_arrays(arrays)
            self._training_batch = list(zip(*(snapshot[key] for key in _BATCH_KEYS), strict=True))
        columns = (snapshot.get(key, ()) for key in _HISTORY_KEYS)
        for counts, target, is_resting in zip(*columns, strict=True):
            self.decode_counts(counts, None if np.isnan(target).any() else target, is_resting)

    def _check_estimator_type(self, settings: DecodingSettings) -> None:
        decoder = self.create_estimator(settings)
        if is_classifier(decoder) != (needs_classifier := isinstance(settings, TargetSelection)):
            hint = f"this cursor needs a {'classifier' if needs_classifier else 'regressor'}"
            raise SettingError(DECODER_KEY, settings.decoder, hint)
        if settings.adapt and not hasattr(decoder, "partial_fit"):
            raise SettingError("cursor.adapt", True, "this estimator has no partial_fit")

    def _check_options(self, protocol: Protocol, settings: DecodingSettings) -> None:
        """Fit on synthetic rows, since an estimator validates its parameters only in `fit`."""
        row_count = int(min(decoder_plan.list_calibration_row_counts(protocol), default=0))
        row_count = min(max(2 * decoder_plan.MIN_TRIALS_PER_TARGET, row_count), _MAX_SYNTHETIC_ROWS)
        shape = row_count, len(decoder_plan.list_decoder_channels(protocol))
        if (cache_key := (settings.decoder, repr(settings.options), shape)) in _VALIDATED_OPTIONS:
            return
        decoder, random = self.create_estimator(settings), np.random.default_rng(0)
        counts, signal = random.poisson(3, shape), random.normal(size=(row_count, 2))
        try:
            with warnings.catch_warnings(action="ignore"):  # a fit to noise need not converge
                decoder.fit(counts, np.arange(row_count) % 2 if is_classifier(decoder) else signal)
        except Exception as error:
            hint = f"{settings.decoder} cannot be fitted on {row_count:,} rows with these: {error}"
            raise SettingError("cursor.options", settings.options, hint) from None
        _VALIDATED_OPTIONS.add(cache_key)

    def _fit_estimator(self) -> None:
        counts, targets = np.array(self.counts), np.array(self.targets)
        if not counts.any() or len(np.unique(targets, axis=0)) < 2:
            missing = "two different targets or movements" if counts.any() else "any event"
            raise InputError(f"The decoder cannot be fitted: its calibration lacks {missing}.")
        self._random = SeededGlobals(0)  # so that `restore` repeats a user estimator's draws
        with wrap_user_errors(DECODER_KEY, self.settings.decoder), self._random.activate_state():
            self.fitted = self.create_estimator().fit(counts, targets)
        self._call_history, self._training_batch = [], []

    def _step_estimator(self, counts: NDArray[Any], target: Any, is_resting: bool) -> Any:
        output = self.fitted.step(counts)
        if target is not None and isinstance(self.settings, TargetSelection):
            self.fitted.partial_fit(counts[None], [int(target)])
        elif target is not None:
            self._training_batch.append((self.fitted.history_.copy(), np.array(target)))
            if is_resting and len(self._training_batch) >= MIN_BATCH_ROWS:
                self._train_on_batch()
        return output

    def _train_on_batch(self) -> None:
        """Adapt on the batch in random order, which avoids a bias toward the last target."""
        batch, self._training_batch = self._training_batch, []
        for index in np.random.default_rng(0).permutation(len(batch)):
            history, target = batch[index]
            self.fitted.adapt(target, history)


def _stack_columns(keys: tuple[str, ...], rows: list[tuple[Any, ...]]) -> Snapshot:
    return {key: np.array([row[index] for row in rows]) for index, key in enumerate(keys)}
