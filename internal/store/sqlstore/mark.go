package sqlstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/recovery"
)

// MarkName names the recovery mark in the record table. Its row never expires, so earlier
// releases leave it alone. The row's claim_id is a digest of its value.
const MarkName = "\x1drecovery"

var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// Observation is what a dialect finds out about its server.
type Observation struct {
	lockstate.Observation

	// Lost says that this client knows of writes that the incarnation lacks, whatever the
	// mark says. Intact then does not count, nor does another client's word for it.
	Lost bool

	fingerprint, digest string
}

// ReadMark fills in Now and Mark. In the same statement it reads the dialect's own columns into dest.
func (s Session) ReadMark(ctx context.Context, columns string, dest ...any) (seen Observation, err error) {
	var m meta
	var value []byte
	d := s.dialect
	query := "SELECT " + d.metaColumns() + ", " + d.fingerprintColumn() + ", COALESCE(claim_id, 'none'), value, " + columns +
		" FROM {meta} LEFT JOIN {records} ON name = '" + MarkName + "' WHERE id = 1"
	dest = append(append(m.dest(), &seen.fingerprint, &seen.digest, &value), dest...)
	if err := s.Read(ctx, query, nil, dest, func() {}); err != nil {
		return seen, err
	}
	if err := s.checkMeta(m); err != nil {
		return seen, err
	}
	seen.Now = m.now
	seen.Mark, err = recovery.Decode(string(value))
	return seen, err
}

// markKeeper is the recovery.Server for one check.
type markKeeper struct {
	store *Store
	db    Session
	last  Observation
}

// Observe implements recovery.Server.
func (k *markKeeper) Observe(ctx context.Context) (seen lockstate.Observation, err error) {
	if k.last, err = k.store.dialect.Recovery.Observe(ctx, k.db); err != nil {
		return seen, err
	}
	seen = k.last.Observation
	if k.last.Lost {
		seen.Intact = false
		takenForIntact := seen.Mark.Incarnation == seen.Incarnation && seen.Mark.Continues != ""
		if takenForIntact || seen.Mark.Incarnation == "" {
			seen.Mark.Incarnation = "unknown" // so that the rule sees a change
		}
	}
	return seen, nil
}

// SwapMark implements recovery.Server. It always reports false, so that the tracker looks
// again: that tells who won, and gives the fingerprint that goes with the new mark.
func (k *markKeeper) SwapMark(ctx context.Context, _ lockstate.Observation, next lockstate.Mark) (bool, error) {
	d, value := k.store.dialect, []byte(recovery.Encode(next))
	sum := sha256.Sum256(value)
	digest := hex.EncodeToString(sum[:8])
	err := k.store.transact(ctx, k.db.forValues(), func(tx Session) error {
		// A proxy may have led this transaction to another server than the one observed.
		fingerprints, err := tx.column(ctx, "SELECT "+d.fingerprintColumn()+" FROM {meta} WHERE id = 1")
		if err != nil || len(fingerprints) == 0 || fingerprints[0] != k.last.fingerprint {
			return err
		}
		if d.Recovery.Durably != "" {
			tx.Queue(Statement{Query: d.Recovery.Durably})
		}
		if k.last.Mark.Incarnation == "" {
			tx.upsert(recordTable, nil, []any{MarkName, digest, d.timeArg(never), value})
		}
		_, err = tx.Exec(ctx, "UPDATE {records} SET claim_id = ?, value = ? WHERE name = ? AND claim_id = ?", digest, value, MarkName, k.last.digest)
		return err
	})
	return false, err
}
