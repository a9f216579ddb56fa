"""VertCAS, nine networks that advise a pilot to climb or descend, and the regions where their advice is safeable.

After Julian, Sharma, Jeannin and Kochenderfer, "Verifying Aircraft Collision Avoidance Neural Networks Through Linear
Approximations of Safe Regions" (2019).
"""
