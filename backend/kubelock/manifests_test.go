package kubelock_test

import (
	"errors"
	"net/http"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

var manifestTests = map[string]func(space){
	"TheDeploymentsPodIsRestricted": func(s space) { s.wantRestricted("deployment.yaml") },
	"TheCronJobsPodIsRestricted":    func(s space) { s.wantRestricted("cronjob.yaml") },
}

// wantRestricted creates the manifest's pod, since the server only warns about a template.
func (s space) wantRestricted(file string) {
	pod := s.PodOf(s, kuberig.Manifest(s, file))
	s.Must(s, http.MethodPatch, "/api/v1/namespaces/"+s.Namespace.Name, `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`)

	// The baseline level would admit this one.
	lax := strings.Replace(pod, `"allowPrivilegeEscalation":false`, `"allowPrivilegeEscalation":true`, 1)
	rig.Eventually(s, "the server refuses a pod that may gain privileges", func() error {
		_, err := s.CreatePod(lax)
		if err == nil {
			return errors.New("it admits it")
		}
		if !strings.Contains(err.Error(), `violates PodSecurity \"restricted:latest\": allowPrivilegeEscalation`) {
			return err
		}
		return nil
	})

	admitted, err := s.CreatePod(pod)
	s.must(err)
	for _, want := range []string{`"serviceAccountName":"dibs"`, `"mountPath":"/var/run/secrets/kubernetes.io/serviceaccount"`} {
		if !strings.Contains(admitted, want) {
			s.Errorf("the pod cannot use the Role, for lack of %s: %s", want, admitted)
		}
	}
}
