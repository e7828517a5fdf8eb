package differential

import (
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// A caller is one of these or a user's name. It sends the token of its last login, if any.
const (
	root      = "root"
	anonymous = "anonymous"
	forger    = "forger"
)

var users = []string{"ann", "bob", "cy"}

func (s *session) caller() string {
	switch draw := s.IntN(100); {
	case draw < 2:
		return forger
	case draw < 6 || !s.authEnabled && draw < 90:
		return anonymous
	case draw < 55:
		return pick(s, users...)
	default:
		return root
	}
}

func (s *session) isLimited(caller string) bool { return s.authEnabled && caller != root }

func (s *session) addRoot() {
	s.sendAs(anonymous, &pb.AuthEnableRequest{})
	s.sendAs(anonymous, &pb.AuthUserAddRequest{Name: root, Password: "pw"})
	s.sendAs(anonymous, &pb.AuthEnableRequest{})
	s.sendAs(anonymous, &pb.AuthUserGrantRoleRequest{User: root, Role: root})
}

// authSpell changes users and roles, and then most users log in.
func (s *session) authSpell() {
	// quorate cancels a watch that has lost its permission; etcd lets it run.
	s.closeWatches()
	for range 15 {
		if change := s.authChange(); s.chance(85) {
			s.sendAs(root, change)
		} else {
			s.send(change)
		}
		if s.authEnabled {
			s.login(root, "pw")
		}
	}
	for _, user := range users {
		if s.chance(80) {
			s.login(user, s.password())
		}
	}
}

func (s *session) login(user, password string) {
	s.sendAs(anonymous, &pb.AuthenticateRequest{Name: user, Password: password})
}

func (s *session) password() string {
	return pick(s, "pw", "pw", "pw", "pw", "pw", "other", "")
}

func (s *session) user() string {
	if s.chance(5) {
		return pick(s, "", "nobody")
	}
	return pick(s, users...)
}

func (s *session) role() string {
	if s.chance(8) {
		return pick(s, "", root)
	}
	return pick(s, "r1", "r2", "r3")
}

// None of these can lock root out.
func (s *session) authChange() proto.Message {
	key, end := s.span()
	switch draw := s.IntN(100); {
	case draw < 5:
		return &pb.AuthEnableRequest{}
	case draw < 9:
		return &pb.AuthDisableRequest{}
	case draw < 20:
		options := sometimes(s, 50, &authpb.UserAddOptions{NoPassword: s.chance(15)})
		return &pb.AuthUserAddRequest{Name: s.user(), Password: s.password(), Options: options}
	case draw < 22:
		return &pb.AuthUserDeleteRequest{Name: s.user()}
	case draw < 26:
		return &pb.AuthUserChangePasswordRequest{Name: s.user(), Password: s.password()}
	case draw < 40:
		return &pb.AuthUserGrantRoleRequest{User: s.user(), Role: s.role()}
	case draw < 45:
		return &pb.AuthUserRevokeRoleRequest{Name: s.user(), Role: s.role()}
	case draw < 55:
		return &pb.AuthRoleAddRequest{Name: s.role()}
	case draw < 57 && s.authEnabled:
		return pick[proto.Message](s, &pb.AuthUserDeleteRequest{Name: root},
			&pb.AuthUserRevokeRoleRequest{Name: root, Role: root}, &pb.AuthRoleDeleteRequest{Role: root})
	case draw < 60:
		return &pb.AuthRoleDeleteRequest{Role: pick(s, "r1", "r2", "r3", "")}
	case draw < 75:
		return &pb.AuthRoleRevokePermissionRequest{Role: s.role(), Key: key, RangeEnd: end}
	default:
		permission := &authpb.Permission{PermType: authpb.Permission_Type(s.IntN(3)), Key: key, RangeEnd: end}
		return &pb.AuthRoleGrantPermissionRequest{Name: s.role(), Perm: sometimes(s, 98, permission)}
	}
}

func (s *session) authRead() {
	s.send(pick[proto.Message](s,
		&pb.AuthStatusRequest{},
		&pb.AuthUserListRequest{},
		&pb.AuthRoleListRequest{},
		&pb.AuthUserGetRequest{Name: s.user()},
		&pb.AuthRoleGetRequest{Role: s.role()},
		&pb.AuthenticateRequest{Name: s.user(), Password: s.password()},
	))
}

// Only learners are added, and never started, so the one voter keeps its quorum.
// Requests and compared replies name the nth added member by the ID n.
func (s *session) memberStep() {
	latest := uint64(len(s.servers[etcd].added))
	id := pick(s, latest, latest, latest, latest/2, latest+1)
	switch s.IntN(8) {
	case 0, 1:
		s.send(&pb.MemberAddRequest{PeerURLs: s.peerURLs(), IsLearner: true})
	case 2:
		s.send(&pb.MemberAddRequest{PeerURLs: []string{s.peerURL}})
	case 3:
		s.send(&pb.MemberRemoveRequest{ID: pick(s, id, id, id, s.memberID)})
	case 4:
		s.send(&pb.MemberUpdateRequest{ID: id, PeerURLs: s.peerURLs()})
	case 5:
		s.send(&pb.MemberPromoteRequest{ID: pick(s, id, s.memberID)})
	case 6:
		s.send(&pb.MoveLeaderRequest{TargetID: pick(s, id, s.memberID)})
	case 7:
		s.send(&pb.MemberListRequest{Linearizable: s.chance(50)})
	}
}

// Good ones are Unix sockets that do not exist, in the server's own temporary directory.
func (s *session) peerURLs() []string {
	s.urlsUsed++
	fresh := fmt.Sprintf("unix://learner%d:1", s.urlsUsed)
	if s.chance(70) {
		return pick(s, []string{fresh}, []string{fresh + "2", fresh})
	}
	return pick(s, nil, []string{""}, []string{s.peerURL}, []string{fresh, s.peerURL},
		[]string{s.peerURL + "/path"}, []string{"ftp" + s.peerURL[len("http"):]})
}
