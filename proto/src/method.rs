//! The table of etcd's RPCs.

/// Which sides of a call are streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Unary,
    ServerStream,
    TwoWay,
}

macro_rules! methods {
    ($($service:literal { $($name:ident: $shape:ident,)* })*) => {
        /// One RPC. `method as usize` is its position in `ALL`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Method { $($($name,)*)* }

        impl Method {
            pub const ALL: &[Self] = &[$($(Self::$name,)*)*];

            pub const fn service(self) -> &'static str {
                match self { $($(Self::$name => $service,)*)* }
            }

            pub const fn name(self) -> &'static str {
                match self { $($(Self::$name => stringify!($name),)*)* }
            }

            pub const fn shape(self) -> Shape {
                match self { $($(Self::$name => Shape::$shape,)*)* }
            }

            /// The gRPC request path, like `/etcdserverpb.KV/Put`.
            pub const fn path(self) -> &'static str {
                match self {
                    $($(Self::$name => concat!("/", $service, "/", stringify!($name)),)*)*
                }
            }

            pub fn at_path(path: &str) -> Option<Self> {
                match path {
                    $($(concat!("/", $service, "/", stringify!($name)) => Some(Self::$name),)*)*
                    _ => None,
                }
            }
        }
    };
}

methods! {
    "etcdserverpb.KV" {
        Range: Unary,
        RangeStream: ServerStream,
        Put: Unary,
        DeleteRange: Unary,
        Txn: Unary,
        Compact: Unary,
    }
    "etcdserverpb.Watch" {
        Watch: TwoWay,
    }
    "etcdserverpb.Lease" {
        LeaseGrant: Unary,
        LeaseRevoke: Unary,
        LeaseKeepAlive: TwoWay,
        LeaseTimeToLive: Unary,
        LeaseLeases: Unary,
    }
    "etcdserverpb.Cluster" {
        MemberAdd: Unary,
        MemberRemove: Unary,
        MemberUpdate: Unary,
        MemberList: Unary,
        MemberPromote: Unary,
    }
    "etcdserverpb.Maintenance" {
        Alarm: Unary,
        Status: Unary,
        Defragment: Unary,
        Hash: Unary,
        HashKV: Unary,
        Snapshot: ServerStream,
        MoveLeader: Unary,
        Downgrade: Unary,
    }
    "etcdserverpb.Auth" {
        AuthEnable: Unary,
        AuthDisable: Unary,
        AuthStatus: Unary,
        Authenticate: Unary,
        UserAdd: Unary,
        UserGet: Unary,
        UserList: Unary,
        UserDelete: Unary,
        UserChangePassword: Unary,
        UserGrantRole: Unary,
        UserRevokeRole: Unary,
        RoleAdd: Unary,
        RoleGet: Unary,
        RoleList: Unary,
        RoleDelete: Unary,
        RoleGrantPermission: Unary,
        RoleRevokePermission: Unary,
    }
    "v3lockpb.Lock" {
        Lock: Unary,
        Unlock: Unary,
    }
    "v3electionpb.Election" {
        Campaign: Unary,
        Proclaim: Unary,
        Leader: Unary,
        Observe: ServerStream,
        Resign: Unary,
    }
}
