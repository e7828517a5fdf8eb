package differential

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

func (s *session) reasonToWithholdFromOlder(r request) string                 { return "" }
func (s *session) reasonToWithholdWatch(create *pb.WatchCreateRequest) string { return "" }
func (s *session) excuseOlder(r request, outcomes *[2]outcome)                {}
