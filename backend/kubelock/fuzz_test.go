package kubelock

import (
	"testing"

	"github.com/dibs/dibs/internal/store/casstore"
)

func FuzzALeaseThatNamesAHolderIsNeverReadAsFree(f *testing.F) {
	f.Add("", "controller-0", int64(15))
	f.Add(`{"format":1,"name":"n","holders":[{"id":"a","host":"h","pid":1}]}`, "h:1 dibs:a", int64(0))
	f.Fuzz(func(t *testing.T, annotation, holder string, seconds int64) {
		l := lease{Spec: &spec{HolderIdentity: &holder, LeaseDurationSeconds: seconds}}
		l.Metadata.Annotations = map[string]*string{dibsKey: &annotation}
		value, err := l.value("n")
		if err != nil {
			return
		}
		if lock, err := casstore.Decode("n", value); err != nil || holder != "" && lock.Foreign == nil && len(lock.Holders) == 0 {
			t.Errorf("the holder %q gives %s, %v", holder, value, err)
		}
	})
}
