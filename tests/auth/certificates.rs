//! Identity from the CN of a client certificate.
