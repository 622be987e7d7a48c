package kuberig

import (
	"encoding/json"
	"net/http"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// PodOf creates a manifest's Deployment or CronJob, and returns its pod as JSON. The rig runs no controller that would create that pod.
func (n Namespace) PodOf(t rig.T, manifest string) string {
	t.Helper()
	type podSpec struct {
		Template struct{ Spec json.RawMessage }
	}
	var workload struct {
		Spec struct {
			podSpec
			JobTemplate struct{ Spec podSpec }
		}
	}
	if err := json.Unmarshal([]byte(n.create(t, manifest)), &workload); err != nil {
		t.Fatalf("%v", err)
	}
	spec := workload.Spec.Template.Spec
	if spec == nil {
		spec = workload.Spec.JobTemplate.Spec.Template.Spec
	}
	return `{"metadata":{"generateName":"pod-"},"spec":` + string(spec) + `}`
}

// CreatePod returns the pod as the server admitted it.
func (n Namespace) CreatePod(pod string) (string, error) {
	return n.Call(http.MethodPost, "/api/v1/namespaces/"+n.Name+"/pods?fieldValidation=Strict", pod)
}
