package kubelock_test

import (
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

// slowPlugin takes longer than a call may.
const slowPlugin = "sleep 3.2; "

func (s space) withPlugin(script string) *rest.Config {
	config := s.configFor("")
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: kuberig.PluginAPI, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "sh", Args: []string{"-c", script},
	}
	return config
}

var pluginTests = map[string]func(space){
	"ASlowPluginIsWaitedFor": func(s space) {
		s.must(s.clientOn(s.withPlugin(slowPlugin+s.PrintToken())).Do(s.Context(), "n", nothing, dibs.WithWait(0)))
	},

	"APluginThatFailsIsNamed": func(s space) {
		s.wantErr(s.clientOn(s.withPlugin("exit 7")).Ping(s.Context()), dibs.ErrUnavailable, "exit code 7")
	},
}
