package objects

import (
	"fmt"
	"strings"
	"time"
)

// pod has what a kubelet needs to report on one.
type pod struct {
	Metadata struct{ Name, Namespace, UID string }
	Spec     struct {
		Containers, InitContainers []container
	}
}

type container struct {
	Name, Image  string
	Resources    object
	VolumeMounts []struct{ Name, MountPath string }
}

func condition(kind string, holds bool, since time.Time) object {
	status := map[bool]string{true: "True", false: "False"}[holds]
	return object{"type": kind, "status": status, "lastTransitionTime": since.Format(time.RFC3339)}
}

// podStatus is a kubelet's report, while it creates the containers or once they run.
func (c chance) podStatus(p pod, hostIP, podIP string, started time.Time, runs bool) object {
	later := func() time.Time { return started.Add(time.Duration(c.skewed(40)) * time.Second) }
	statuses := func(containers []container, areInit bool) (statuses []object) {
		for _, container := range containers {
			var mounts []object
			for _, mount := range container.VolumeMounts {
				mounts = append(mounts, object{"name": mount.Name, "mountPath": mount.MountPath})
			}
			status := object{
				"name": container.Name, "image": container.Image, "imageID": "", "volumeMounts": mounts,
				"ready": runs, "started": runs && !areInit, "restartCount": 0,
				"state": object{"waiting": object{"reason": "ContainerCreating"}},
			}
			if runs {
				id, at := "containerd://"+c.hex(64), later().Format(time.RFC3339)
				repository, _, _ := strings.Cut(container.Image, ":")
				status["containerID"], status["imageID"] = id, repository+"@sha256:"+c.hex(64)
				status["resources"], status["allocatedResources"] = container.Resources, container.Resources["requests"]
				status["state"] = object{"running": object{"startedAt": at}}
				if areInit {
					status["state"] = object{"terminated": object{
						"exitCode": 0, "reason": "Completed", "startedAt": at, "finishedAt": at, "containerID": id,
					}}
				}
			}
			statuses = append(statuses, status)
		}
		return statuses
	}
	status := object{
		"phase": "Pending", "hostIP": hostIP, "hostIPs": []object{{"ip": hostIP}},
		"startTime":             started.Format(time.RFC3339),
		"containerStatuses":     statuses(p.Spec.Containers, false),
		"initContainerStatuses": statuses(p.Spec.InitContainers, true),
		"conditions": []object{
			condition("PodReadyToStartContainers", runs, later()), condition("Initialized", true, started),
			condition("Ready", runs, later()), condition("ContainersReady", runs, later()),
		},
	}
	if runs {
		status["phase"], status["podIP"], status["podIPs"] = "Running", podIP, []object{{"ip": podIP}}
	}
	return status
}

func (c chance) node(name string) object {
	return object{
		"metadata": object{
			"name": name, "annotations": c.settings(c.between(2, 6), c.qualifiedName),
			"labels": object{
				"kubernetes.io/hostname": name, "kubernetes.io/os": "linux",
				"kubernetes.io/arch":               c.oneOf("amd64", "arm64"),
				"topology.kubernetes.io/zone":      "west-" + c.oneOf("a", "b", "c"),
				"node.kubernetes.io/instance-type": c.oneOf("m6", "c7", "r6") + "." + c.oneOf("large", "xlarge", "4xlarge"),
			},
		},
		"spec": object{"providerID": "cloud:///" + c.uuid()},
	}
}

func (c chance) image() object {
	repository := c.repository()
	names := []string{repository + "@sha256:" + c.hex(64), repository + ":" + c.version()}
	return object{"names": names, "sizeBytes": c.between(1e6, 9e8)}
}

// nodeStatus lists up to 50 of the cluster's images, as a kubelet does.
func (c chance) nodeStatus(name, ip string, images []object) object {
	var conditions []object
	for _, kind := range []string{"MemoryPressure", "DiskPressure", "PIDPressure", "Ready"} {
		condition := condition(kind, kind == "Ready", c.moment())
		condition["lastHeartbeatTime"] = time.Now().UTC().Format(time.RFC3339)
		condition["reason"], condition["message"] = "KubeletHasNo"+kind, "kubelet has no "+kind
		if kind == "Ready" {
			condition["reason"], condition["message"] = "KubeletReady", "kubelet is posting ready status"
		}
		conditions = append(conditions, condition)
	}
	resources := func() object {
		return object{
			"cpu": fmt.Sprint(4 << c.IntN(4)), "memory": fmt.Sprint(c.between(16e6, 256e6), "Ki"),
			"ephemeral-storage": fmt.Sprint(c.between(1e8, 9e8), "Ki"), "pods": "110",
		}
	}
	return object{
		"capacity": resources(), "allocatable": resources(), "conditions": conditions,
		"addresses": []object{{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": name}},
		"images":    several(c.between(15, 50), func() object { return images[c.skewed(len(images)-1)] }),
		"nodeInfo": object{
			"machineID": c.hex(32), "systemUUID": c.uuid(), "bootID": c.uuid(),
			"kernelVersion": fmt.Sprint("6.1.", c.between(100, 140)), "osImage": "Debian GNU/Linux 12 (bookworm)",
			"containerRuntimeVersion": "containerd://2.1.4", "kubeletVersion": "v1.34.1",
			"operatingSystem": "linux", "architecture": "amd64",
		},
	}
}
